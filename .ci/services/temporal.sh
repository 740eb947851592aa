# Temporal's command, whose development server the cluster's tests start.
conda_install temporal temporalio-cli
