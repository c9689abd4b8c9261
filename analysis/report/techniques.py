"""The training techniques that a run's report and methods name."""

from bitspeak_core.config.algorithms import ALGORITHMS
from bitspeak_core.config.schema import Settings
from bitspeak_core.plugins.loading import shorten_spec


def list_training_techniques(settings: Settings) -> list[str]:
    """Return a phrase for each enabled technique that can shape the language."""
    observer = settings.observer
    explorer = settings.explorer
    noise_distribution = "logistic" if settings.message_space.is_bits else "Gumbel"
    initial_cost = observer.first_length_cost
    techniques = [
        ("batch-normalized logits", observer.uses_batch_norm),
        (f"{noise_distribution} noise of scale {observer.noise:g} on logits", observer.noise > 0),
        ("a linear Observer", not observer.hidden and not observer.network),
        ("weight decay", bool(observer.weight_decay or explorer.weight_decay)),
        (f"an entropy bonus of {observer.entropy:g}", observer.entropy > 0),
        (f"a logit penalty of {observer.logit_cost:g}", observer.logit_cost > 0),
        (f"a length cost of {settings.length_cost:g}", settings.length_cost > 0),
        (f"a length cost annealed from {initial_cost:g}", 0 < settings.length_cost < initial_cost),
        (f"the custom loss {shorten_spec(observer.loss)}", bool(observer.loss)),
        (f"the custom loss {shorten_spec(explorer.loss)}", bool(explorer.loss)),
        ("a linear Explorer", not explorer.hidden and not explorer.network),
    ]
    phrases = ALGORITHMS[settings.learning.method].list_techniques(settings)
    phrases += [phrase for phrase, is_enabled in techniques if is_enabled]
    return list(dict.fromkeys(phrases))  # both agents may have the same custom loss
