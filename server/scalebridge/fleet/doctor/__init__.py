"""The checks behind `scalebridge doctor`. `checkup.examine` runs them all."""
