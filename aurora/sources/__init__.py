"""Where images come from: the sets that Aurora knows by name, and the user's folders."""
