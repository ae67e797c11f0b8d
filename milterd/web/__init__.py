"""The web pages: routes and templates. What they do is in `admin`, which the commands share.

Only the pages' own process imports this package.
"""

from milterd.web.context import WebSite
from milterd.web.server import serve_pages, serve_site

__all__ = ["WebSite", "serve_pages", "serve_site"]
