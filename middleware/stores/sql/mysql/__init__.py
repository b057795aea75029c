"""`mysql://`, for MySQL and MariaDB."""
