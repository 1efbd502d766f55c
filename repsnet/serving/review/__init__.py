"""The review page, and the routes that it needs beside the model's."""
