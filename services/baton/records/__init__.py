"""What Baton keeps in SQL: the tables, their migrations and the way to the database."""
