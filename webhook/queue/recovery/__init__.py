"""What the queue has decided and has not come about yet, and how that is taken back."""
