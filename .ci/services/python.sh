# For .ci/newest-python.
conda_install python3.13 python=3.13
