"""Networks as files: saved networks, NIR and hardware export."""
