"""What only the app's pages need: series over time, and the rows behind a number."""

# Lists stop here, worst first, so that a page costs the same on any fleet.
MOST_ROWS = 5000
