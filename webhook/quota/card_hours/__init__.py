"""Card-hours: who held which devices, and for how long."""
