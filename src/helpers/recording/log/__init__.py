"""What has happened so far? The records that `forward` fills and `backward` reads."""
