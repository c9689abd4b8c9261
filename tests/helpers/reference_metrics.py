"""Slow, independent implementations of the metrics, computed from a log's data frame."""

from itertools import combinations

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import mutual_info_score

from tests.helpers.commands import parse_bits


def compute_returns(rows):
    return rows.groupby(["episode", "agent"]).reward.sum().groupby("episode").mean()


def compute_t_interval(values, level=0.95):
    return tuple(stats.ttest_1samp(values, 0).confidence_interval(level))


def compute_entropy(values):
    return stats.entropy(np.unique(values, return_counts=True)[1], base=2)


def compute_mutual_information(first, second):
    return mutual_info_score(first, second) / np.log(2)


def compute_information_gap(symbols, features):
    gaps = []
    for column in np.transpose(symbols):
        if compute_entropy(column) > 0:
            second, best = sorted(
                compute_mutual_information(column, feature) for feature in np.transpose(features)
            )[-2:]
            gaps.append((best - second) / compute_entropy(column))
    return np.mean(gaps)


def compute_edit_distance(first, second):
    row = list(range(len(second) + 1))
    for i, first_symbol in enumerate(first, start=1):
        previous_row = row
        row = [i]
        for j, second_symbol in enumerate(second, start=1):
            substitution_cost = previous_row[j - 1] + int(first_symbol != second_symbol)
            row.append(min(previous_row[j] + 1, row[-1] + 1, substitution_cost))
    return row[-1]


def compute_lexicon(rows):
    def find_majority_action(actions):
        fractions = actions.value_counts(normalize=True)
        return fractions.index[0] if fractions.iloc[0] > 0.5 else None

    return {
        message: find_majority_action(message_rows.action)
        for message, message_rows in rows.groupby("sent")
    }


def compute_stability(before, after):
    old_lexicon = compute_lexicon(before)
    new_lexicon = compute_lexicon(after)
    common = old_lexicon.keys() & new_lexicon.keys()
    counts = {"before": len(old_lexicon), "after": len(new_lexicon), "common": len(common)}
    counts |= {"new": len(new_lexicon.keys() - common), "missed": len(old_lexicon.keys() - common)}
    return counts | {
        "changed": sum(old_lexicon[message] != new_lexicon[message] for message in common)
    }


def compute_hamming_test(rows):
    lexicon = {
        message: action for message, action in compute_lexicon(rows).items() if action is not None
    }
    bits = parse_bits(lexicon)
    actions = np.array(list(lexicon.values()))
    groups = [bits[actions == action] for action in np.unique(actions)]
    intra_distances = [cdist(group, group, "cityblock").mean() for group in groups]
    inter_distances = [
        cdist(*group_pair, "cityblock").mean() for group_pair in combinations(groups, 2)
    ]
    test = stats.ttest_ind(intra_distances, inter_distances)
    distances = pdist(bits, "cityblock")
    is_same_action = pdist(actions[:, None]) == 0
    effect = (
        distances[~is_same_action].mean() - distances[is_same_action].mean()
    ) / distances.mean()
    means = {"intra_mean": np.mean(intra_distances), "inter_mean": np.mean(inter_distances)}
    return means | {"t": test.statistic, "p": test.pvalue, "effect": effect}


def assign_bins(column):
    """Each value with over an eighth of the remaining rows is a bin. The rest form 8 bins."""
    edges = []
    remaining = np.sort(column)
    while len(remaining):
        value, count = stats.mode(remaining)
        if 8 * count <= len(remaining):
            edges += list(remaining[np.arange(1, 8) * len(remaining) // 8])
            break
        edges += [value, np.nextafter(value, np.inf)]
        remaining = remaining[remaining != value]
    return np.digitize(column, np.unique(edges))


def compute_language_metrics(rows, observations, is_discrete, include_hamming=True):
    """Return each metric's plug-in value by name. `observations` is [rows, features]."""
    bits = parse_bits(rows.sent)
    feature_codes = observations
    if not is_discrete:
        feature_codes = np.column_stack([assign_bins(column) for column in observations.T])
    observation_distances = pdist(observations, "hamming" if is_discrete else "sqeuclidean")
    message_distances = pdist(bits, "cityblock")
    is_distinct = observation_distances > 0
    topsim = stats.spearmanr(observation_distances[is_distinct], message_distances[is_distinct])
    symbol_counts = np.column_stack([bits.sum(1), (1 - bits).sum(1)])
    values = {
        "vocabulary": rows.sent.nunique(),
        "entropy_bits": compute_entropy(rows.sent),
        "redundancy": 1 - compute_entropy(rows.sent) / sum(map(compute_entropy, bits.T)),
        "action_information_bits": compute_mutual_information(rows.sent, rows.action),
        "topsim": topsim.statistic,
        "posdis": compute_information_gap(bits, feature_codes),
        "bosdis": compute_information_gap(symbol_counts, feature_codes),
    }
    if include_hamming:
        values["hamming_effect"] = compute_hamming_test(rows)["effect"]
    return values
