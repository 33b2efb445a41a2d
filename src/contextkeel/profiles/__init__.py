"""What is known of a model: what its provider stated, and apart from that, what one conversation suggests."""
