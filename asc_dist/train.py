"""The launcher's entry: `accelerate launch -m asc_dist.train RECIPE`."""

from asc_dist.cli import launched

if __name__ == "__main__":
    launched()
