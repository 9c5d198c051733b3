"""Files and other libraries' objects, turned into ours."""
