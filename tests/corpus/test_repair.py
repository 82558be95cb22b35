import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpt2zh.corpus.repair import repaired_parts
from gpt2zh.corpus.settings import load_settings
from gpt2zh.corpus.split import split_text

seeded = settings(derandomize=True, database=None, deadline=None)


def repair(text, overrides=None):
    return "\n".join(repaired_parts(text, load_settings(None, {"max_characters": 10**7, **(overrides or {})})))


@pytest.mark.parametrize(
    ("raw", "repaired"),
    [
        ('<div class="a">\n  <p>甲<b>乙</b></p>\n  <p>丙<br>丁</p></div>', "甲乙\n丙\n丁"),
        ("<!DOCTYPE html><style>p{}</style><script>if(a<b)f(`x`)</script><!-- 注 -->正文", "正文"),
        ("<P>甲</P><IMG SRC=a.png><a href='x?a>b'>乙</a>", "甲\n乙"),
        ("<tr><td>甲</td><td>乙</td></tr><tr><td>丙</td></tr>", "甲 乙\n丙"),
        ("甲&nbsp;&amp;&#20057;&#x4e19;&lt;b&gt;", "甲 &乙丙<b>"),
        ("\x1b[1;32m甲\x1b[0m乙", "甲乙"),
        ("详见https://example.com/a?b=1&c=2了解更多。", "详见了解更多。"),
        ("访问www.example.com，或http://example.com/a_(b),再说", "访问，或,再说"),
        ("官网（https://example.com）和[手册](https://example.com/文档)都有", "官网和手册都有"),
        ("\u3000\u3000甲  \t乙 \r\n\r\n\r\n\u200b丙\x00\u2028丁", "甲 乙\n\n丙\n丁"),
    ],
)
def test_markup_urls_and_stray_space_go(raw, repaired):
    assert repair(raw) == repaired


@pytest.mark.parametrize(
    "text",
    [
        "若 a < b 且 c > d，或 a<b and c>d",
        "返回 Option<T>、Vec<U>、Box<P> 或 List<String>",
        "<input> 标签和 `<div class='a'></div>` 的用法",
        "以 </s> 结尾，见<红楼梦>",
        "AT&T 的 a&copy=1 和 &notes; 不是实体",
        "第一回\u3000渡口：“你好！”（他说）……",
        "如下：\n```html\n<p>\n    <b>缩进</b>\n</p>\n```\n完",
        "以 https:// 开头",
    ],
)
def test_what_only_looks_like_junk_stays(text):
    assert repair(text) == text


@pytest.mark.parametrize("opener", ["<!--", "<script>", "<a b ", '<a b="', "[", " ", "http://.", "`\n", "&a"])
def test_unclosed_markup_does_not_take_quadratic_time(opener):
    assert repair("<始://" + opener * 100_000 + "终").endswith("终")


@seeded
@given(st.text(alphabet="甲乙。，a \t\r\n\u3000\u200b\u2028\0"))
def test_tidying_twice_changes_nothing_and_loses_no_word(text):
    once = repair(text)
    assert repair(once) == once
    assert [c for c in once if c.isalpha()] == [c for c in text if c.isalpha()]


@seeded
@given(st.text(alphabet="甲乙。， \n", max_size=200), st.integers(1, 40))
def test_splitting_loses_only_white_space(text, limit):
    parts = list(split_text(text, limit))
    assert all(0 < len(part) <= limit for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())


def test_splitting_prefers_paragraph_ends_to_wrapped_lines():
    paragraph = "雾还没有散，船夫\n已经到了。他在\n等客人。"
    parts = list(split_text("\n".join([paragraph] * 20), 100))
    assert all(part.startswith("雾") and part.endswith("客人。") for part in parts)
