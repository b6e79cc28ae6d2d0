"""A search over recipe settings that scores validation clips only. `runs/study.py` describes its folder."""
