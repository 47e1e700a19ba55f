"""What joins the settings, the services and the core: jobs, projects and experiments."""
