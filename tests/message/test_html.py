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


def styled(style, tag="div"):
    return f'<{tag} style="{style}">secret</{tag}>'


def sheet(css, markup='<div id=i class="q r"><p>secret</p></div>'):
    return f"<style>{css}</style>{markup}"


HIDING_STYLES = [
    "height:0;overflow:hidden",
    "max-width:0px;overflow:hidden",
    "position:absolute;left:-9999px",
    "position:fixed;top:-100em",
    "position:absolute;clip:rect(1px,1px,1px,1px)",
    "margin:0 0 0 -5000px",
    "text-indent:-9999px",
    "transform:scale(0)",
    "font:0/0 a",
    "font-size:2px",
    "font-size:1%",
    "opacity:.01",
    "color:#0000",
    "color:rgb(0 0 0 / 0%)",
    "color:hsla(0,0%,0%,0)",
    "color:#fefefe",
    "color:Navy;background:no-repeat #000080",
    "display:/**/n\\6f ne",
    "display&#58;none",
    "display:none!important;display:block",
    "display:none;display:bogus",
]
HIDDEN = [
    *map(styled, HIDING_STYLES),
    sheet(".q{display:none}"),
    sheet("<!-- /* a */ b, DIV.q.r > p { font-size: 0 } -->"),
    sheet("#i p{color:white} .q p{color:red}"),
    sheet("@media screen{body .q{visibility:hidden}} @media print{.q{visibility:visible}}"),
    sheet(".q{display:none} .q:hover{display:block} @media (max-width:1px){.q{display:block}}"),
    sheet("[class=q]{display:none!important}", '<p class=q style="display:block">secret</p>'),
    "<p class=late>secret</p><style>.late{opacity:0}</style>",
    "<table bgcolor=102030><tr><td><font color=#102030>secret</font></table>",
    "<div hidden>x</b></span></td>secret</div>",
    "<div><b hidden>x</div>secret",
    "<div hidden><table><tr><td></div>secret</table></div>",
    "<input type=hidden value=secret><datalist>secret</datalist><noembed>secret</noembed>",
]
SHOWN = [
    styled("height:0"),
    styled("height:0;overflow:hidden", "span"),
    styled("left:-9999px"),
    styled("color:#fff;background:url(a.png)"),
    styled("color:transparent;text-shadow:0 0 0 red"),
    styled("opacity:0;animation:in 1s forwards"),
    styled("font-family:'a;display:none'"),
    styled("display:none", "td"),
    '<h1 style="background-clip:text"><span style="color:transparent">secret</span></h1>',
    "<table hidden>secret</table>",
    "<table><tr><td bgcolor=blue><a href=# style='color:#fff'>secret</a></table>",
    "<body bgcolor=black><p><font color=white><p>secret",
    '<div style="font-size:0"><table><tr><td>secret</table></div>',
    '<div style="font-size:0"><button>secret</button></div>',
    '<div style="color:white"><a href="#">secret</a></div>',
    sheet("@media (max-width:600px){.q{display:none}}"),
    sheet("span .q, .q > b, .q + p, .q:first-child, .other{display:none}"),
    sheet(".q{display:none} u + .q{display:block}"),
    sheet(".q{display:block}", "<p class=q hidden>secret</p>"),
    sheet(
        "@media (min-width:500px){.q{max-height:none!important}}",
        styled("max-height:0;overflow:hidden", "p class=q"),
    ),
    '<input type=submit value="secret">',
    "<select><option>secret</select>",
    "<textarea>secret</textarea>",
    "<bdo dir=rtl>ter<b>ces</b></bdo>",
    '<span style="unicode-bidi:bidi-override;direction:rtl">terces</span>',
    "&#x202e;terces&#x202c;",
    '<p style="display:inline">sec</p></div></li><td><wbr>r<span style="font-size:0"> x </span>et',
]


@pytest.mark.parametrize("markup", HIDDEN)
def test_what_a_browser_would_not_show_is_left_out(markup):
    assert read_message(html(f"<div style='color:red'>hi</div>{markup}")).text == "hi"


@pytest.mark.parametrize("markup", SHOWN)
def test_what_some_screen_shows_is_read(markup):
    assert read_message(html(f"<div style='color:red'>hi</div>{markup}")).text == "hi secret"


def test_hidden_text_beside_a_picture_stays_hidden():
    assert read_message(html("<div hidden>filler</div><img src=cid:a>")).text == ""


@pytest.mark.parametrize(
    ("markup", "hosts"),
    [
        ('<a href="http://a.example">http://shown.example</a> http://b.example', ["a.example", "b.example"]),
        (
            '<a href="prize.example.org/x">a</a><a href="page.html">b</a><a href="tel:1">c</a>',
            ["prize.example.org"],
        ),
        ('<a href="claim">go</a><base href="https://a.example/b/">', ["a.example"]),
        ('<form action="//a.example"><button formaction="http://b.example">', ["a.example", "b.example"]),
        ('<!--[if mso]><v:roundrect href="https://a.example"></v:roundrect><![endif]-->', ["a.example"]),
        ('<a href=" ht\ntps:\\\\Ａ\xad。exam%70le./">go</a>', ["a.example"]),
        (
            '<a href="http://0xC0000207/">go</a><a href="http://straße.example">go</a>',
            ["192.0.2.7", "straße.example"],
        ),
        ('hi<div hidden><a href="http://filler.example">go</a></div>', []),
        (
            "请访问https://a.example，谢谢 https://b.example谢谢 (https://c.example)x",
            ["a.example", "b.example", "c.example"],
        ),
        ("see prize.example.org/claim, not linux.git/tree or ann@example.org/2", ["prize.example.org"]),
    ],
)
def test_links_are_found_wherever_a_click_would_follow_them(markup, hosts):
    assert [link.host for link in read_message(html(markup)).links] == hosts
