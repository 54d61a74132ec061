"""Whose turn it is: fair order between shares, and who is passed over within one."""
