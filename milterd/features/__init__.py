"""A read message in, named features out: words, links, headers, rules, DKIM."""
