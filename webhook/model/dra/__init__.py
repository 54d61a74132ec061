"""Dynamic Resource Allocation: devices, slices, pools and claims."""
