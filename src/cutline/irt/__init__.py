"""Item response theory with testlets: banks, calibration and scoring."""
