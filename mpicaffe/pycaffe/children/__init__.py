"""`mpicaffe run` puts this folder on the path that multiprocessing gives to fresh processes."""
