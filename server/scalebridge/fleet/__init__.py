"""Every rule that holds for all clouds. `fleet.Fleet` is the way in."""
