"""The papers' analyses, AdaIAT's calibration and the search for settings. Each is a sweep like any other."""
