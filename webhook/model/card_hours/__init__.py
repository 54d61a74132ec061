"""Card-hours: the sums, and the formats in which they are stored and published."""
