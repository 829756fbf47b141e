"""Reading in two layers: ``containers`` give plain data, and ``layouts`` turn it into episodes."""
