"""The display name of each metric."""

METRIC_LABELS = {
    "vocabulary": "Vocabulary",
    "entropy_bits": "Entropy (bits)",
    "redundancy": "Redundancy of the bits",
    "action_information_bits": "Information about the action (bits)",
    "topsim": "Topographic similarity",
    "posdis": "Positional disentanglement",
    "bosdis": "Bag-of-symbols disentanglement",
    "hamming_effect": "Hamming effect",
    "observation_bits": "Signalling: about one feature of the sender's observation (bits)",
    "own_action_bits": "Signalling: about the sender's action (bits)",
    "return_mean": "Mean return",
    "return_std": "Return: standard deviation over episodes",
    "held_out.return_mean": "Mean return on held-out items",
    "held_out.gap": "Generalization gap on held-out items",
    "cross_play.worst": "Lowest return in the cross-play table",
    "cross_play.worst_retest": "Return of the worst pairing, on new episodes",
    "mean_length": "Mean length of a message",
    "train_seconds": "Seconds of training",
}
