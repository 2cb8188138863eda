"""mawl"""
