import pytest

from milterd.message.read import read_message
from tests.rigs.mail import html, message


@pytest.mark.parametrize(
    ("markup", "seen"),
    [
        ("<P>fr<B>e</B>e<br>g<!-- <p> -->&#105;ft</P>", "free gift"),
        ("<table><td>a</td><td>b</td>", "a b"),
        ("<head><title>t</title><STYLE>p>a{}</STYLE><script>1<2</script></head>seen", "seen"),
        ('<a title="a > b">seen</a>', "seen"),
        ("<p title=it's>seen</p>", "seen"),
        ("1 < 2 &amp; &lt;b&gt;", "1 < 2 & <b>"),
        ("<style>a{}</title><!--</style>seen", "seen"),
        ("<textarea><!--</textarea><svg><title/></svg>seen", "<!-- seen"),
        ('se<div style="display:none">x</div><br hidden>en', "seen"),
        ("<title>unclosed<body>seen", "seen"),
        ("<!DOCTYPE html><!-->seen<!-- never closed", "seen"),
        ("seen &#" + "9" * 5000 + ";", "seen \ufffd"),
    ],
)
def test_markup_gives_the_words_that_are_shown(markup, seen):
    assert read_message(html(markup)).text == seen


@pytest.mark.parametrize(
    "attribute",
    [
        'style="DISPLAY: none"',
        'style="visibility:hidden"',
        'style="opacity:0"',
        'style="font-size:0px"',
        'style="color:transparent"',
        "hidden",
    ],
)
def test_hidden_text_is_left_out_and_noted(attribute):
    read = read_message(html(f"one <div {attribute}>filler <div>more</div> filler</div> two"))
    assert read.text == "one two"
    assert "hidden-text" in read.traits


@pytest.mark.parametrize(
    "attribute",
    [
        'style="overflow:hidden"',
        'style="opacity:0.9;font-size:0.8em;background-color:transparent"',
        'aria-hidden="true"',
        'class="a hidden b"',
        'title="display:none"',
        'style="display:none;display:block"',
    ],
)
def test_ordinary_styles_hide_nothing(attribute):
    read = read_message(html(f"one <div {attribute}>two</div>"))
    assert read.text == "one two"
    assert "hidden-text" not in read.traits


@pytest.mark.parametrize(
    "markup",
    [
        '<td style="font-size:0"><p style="font-size:14px">b</p></td>',
        '<p style="font-size:0">x<font size=3>b</font></p>',
        '<p style="color:transparent">x<i style="color:red">b</i></p>',
        "<div><span hidden>x</div>b",
        "<table><tr><td hidden><table><tr><td>x</table><td>b</table>",
        "<p hidden>x<div>b</div>",
    ],
)
def test_hiding_ends_where_a_browser_ends_it(markup):
    assert read_message(html(f"a {markup}")).text == "a b"


def test_a_page_that_hides_everything_is_read_anyway():
    assert read_message(html('<body style="display:none">the offer</body>')).text == "the offer"


@pytest.mark.parametrize(
    ("href", "host", "path"),
    [
        ("HTTPS://Shop.Example.:8080/Sale?x=1", "shop.example", "/Sale"),
        ("http://bank.example@evil.example/", "evil.example", "/"),
        ("http://evil.example\\@bank.example", "evil.example", "\\@bank.example"),
        ("&#104;ttp://%65vil.example", "evil.example", ""),
        ("http://[::1]/a", "[::1]", "/a"),
    ],
)
def test_a_link_has_the_host_that_a_browser_would_go_to(href, host, path):
    (link,) = read_message(html(f'<a data-href="x" HREF="{href}">Your <b>Bank</b></a> after')).links
    assert (link.host, link.path, link.shown) == (host, path, "your bank")


def test_links_are_found_in_plain_text():
    read = read_message(
        message("See (HTTP://a.example/x), www.b.example. Or https://www.c.example; mailto:d@e")
    )
    assert sorted(link.host for link in read.links) == ["a.example", "www.b.example", "www.c.example"]
