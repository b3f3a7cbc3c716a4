from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from gemmwatch.records.versions import is_version, version_key

# Few values for each part, so that two versions often differ only in a late one.
VERSIONS = st.tuples(
    st.sampled_from(["", "", "0!", "1!"]),
    st.sampled_from(["0", "2", "2.0", "2.0.0", "2.0.1", "2.9", "2.10"]),
    st.sampled_from(["", "", "a", "a0", "a10", "a9", "b1", "rc1", ".rc2"]),
    st.sampled_from(["", "", ".post", ".post0", "post1"]),
    st.sampled_from(["", "", ".dev", ".dev0", "dev9", ".dev20260101"]),
    st.sampled_from(["", "", "+cpu", "+CPU", "+cu130", "+9", "+10", "+rocm7.9", "+rocm7_10"]),
)


@given(VERSIONS, VERSIONS, st.integers(0, 6))
def test_versions_are_ordered_as_packaging_orders_them(first, other, shared):
    texts = "".join(first), "".join(first[:shared] + other[shared:])
    assert all(map(is_version, texts))
    (a, b), (c, d) = map(version_key, texts), map(Version, texts)
    assert (a < b, a == b) == (c < d, c == d)


def test_what_a_library_appends_to_its_version_is_ignored():
    assert not is_version("2.14.0-vendor")
    assert version_key("2.14.0-vendor") == version_key("2.14") > version_key("unknown")
