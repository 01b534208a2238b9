"""From a NetParameter to layers that are connected, shaped and checked."""
