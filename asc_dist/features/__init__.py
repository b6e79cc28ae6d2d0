"""From samples to the batch that a network takes: the front end, crops and augmentation."""
