"""Learning features of the parents, for structure that no kernel of one bandwidth can follow."""
