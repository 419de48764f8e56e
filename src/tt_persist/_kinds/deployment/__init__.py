"""A Worker Deployment is a run that holds its versions, and says which of them get new tasks."""
