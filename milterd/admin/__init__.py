"""What an administrator does, shared by the commands and the web pages."""
