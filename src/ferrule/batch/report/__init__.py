"""The HTML reports of `extract` and `eval`: one file each, which loads nothing."""
