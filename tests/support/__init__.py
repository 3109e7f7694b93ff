"""What the end-to-end and lab tests share, apart from the fixtures in conftest.py."""
