"""Tests of the cluster, and the rig that they share with its benchmark."""
