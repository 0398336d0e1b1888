"""A file in any encoding is read rightly or refused, and a form that is not text is named."""

import bz2
import gzip
import lzma
import pickle
import re
import zipfile

import pytest

from data.errors import InputError
from tests.data.test_records import CAPTIONS, EXPECTED, read

WESTERN = {
    "French": ["Un garçon près de la rivière", "Le cœur d\u2019un élève à côté du château"],
    "German": ["Ein Mädchen läuft über die Straße", "Zwei Kühe stehen auf der grünen Wiese"],
    "Spanish": ["Un niño juega en el jardín", "Una señora está junto al árbol"],
    "Portuguese": ["Um cão corre na praça", "Três crianças estão à janela"],
    "English": ["A man\u2019s dog waits by a café", "A sign says “stop” in red"],
    "numbered": ["Caption 0 of café 14 .", "Un café 15"],
}
OTHERS = {
    "cp1250": ["To jest mały pies", "Żółty samochód stoi przed domem"],
    "iso8859_2": ["Pes běží po louce", "Žena sedí na lavičce před domem"],
    "cp1254": ["Bir kadın parkta oturuyor", "Küçük çocuk ağacın altında"],  # noqa: RUF001
    "cp1257": ["Šuo bėga per pievą", "Mergaitė žaidžia prie ežero"],
    "cp1251": ["Собака бежит по лугу", "Девочка сидит на скамейке"],
    "koi8_r": ["Собака бежит по лугу", "Девочка сидит на скамейке"],
    "cp1253": ["Ένας σκύλος τρέχει", "Δύο παιδιά παίζουν"],
    "cp1255": ["כלב רץ בשדה", "ילדה יושבת על ספסל"],
    "cp1256": ["كلب يركض في الحقل", "طفلة تجلس على مقعد"],
    "cp874": ["สุนัขวิ่งในทุ่งหญ้า", "เด็กหญิงนั่งบนม้านั่ง"],
    "gbk": ["一只小狗在草地上跑", "女孩坐在长椅上"],
    "big5": ["一隻小狗在草地上跑", "女孩坐在長椅上"],
    "shift_jis": ["犬が草原を走っている", "女の子がベンチに座っている"],
    "iso2022_jp": ["犬が草原を走っている", "女の子がベンチに座っている"],
    "euc_kr": ["개가 풀밭을 달린다", "소녀가 벤치에 앉아 있다"],
    "mac_roman": WESTERN["French"],
    "cp850": WESTERN["German"],
}


def table(captions):
    return "image,caption\n" + "".join(f"img{n}.jpg,{c}\n" for n, c in enumerate(captions))


def texts_in(path, **options):
    return [caption for captions in read(path, **options).values() for caption in captions]


@pytest.mark.parametrize("language", WESTERN)
def test_windows_1252_reads_as_a_table_and_as_sidecars(tmp_path, language):
    captions = WESTERN[language] * 2
    (tmp_path / "c.csv").write_text(table(captions), encoding="cp1252")
    (folder := tmp_path / "sidecars").mkdir()
    for number, caption in enumerate(captions):
        (folder / f"img{number}.txt").write_text(caption, encoding="cp1252")
    assert texts_in(tmp_path / "c.csv") == texts_in(folder) == captions


@pytest.mark.parametrize("encoding", OTHERS)
def test_another_code_page_is_refused_until_it_is_named(tmp_path, encoding):
    for captions in (OTHERS[encoding][1:], ["A dog runs"] * 50 + OTHERS[encoding]):
        (file := tmp_path / "c.csv").write_text(table(captions), encoding=encoding)
        with pytest.raises(InputError, match="--encoding"):
            read(file)
        assert texts_in(file, encoding=encoding) == captions


def test_the_refusal_offers_the_encoding_with_a_word_in_it(tmp_path):
    (file := tmp_path / "c.csv").write_text(table(OTHERS["cp1250"]), encoding="cp1250")
    with pytest.raises(InputError, match="--encoding cp1250 gives 'mały'"):
        read(file)
    with pytest.raises(InputError, match="cp125O is no known encoding"):
        read(file, encoding="cp125O")


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("flag", [None, "cp1251", "latin-1", "utf-16"])
def test_unicode_is_unicode_whatever_the_flag_says(tmp_path, saved, flag):
    (file := tmp_path / "c.csv").write_text(table(OTHERS["cp1251"]), encoding=saved)
    assert texts_in(file, encoding=flag) == OTHERS["cp1251"]


@pytest.mark.parametrize(
    ("captions", "encoding"), [(WESTERN["French"], "cp1252"), (OTHERS["cp1251"], "cp1251")]
)
def test_a_file_that_is_half_utf8_is_refused(tmp_path, captions, encoding):
    content = table(captions[:1]).encode() + f"b.jpg,{captions[1]}".encode(encoding)
    (file := tmp_path / "c.csv").write_bytes(content)
    for flag in (None, encoding):
        with pytest.raises(InputError, match="is UTF-8 in line 2, but not in line 3"):
            read(file, encoding=flag)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file_reads_like_a_plain_one(tmp_path, suffix, module):
    content = table(CAPTIONS.values()).encode()
    (file := tmp_path / f"c.csv.{suffix}").write_bytes(module.compress(content))
    assert read(file) == read(tmp_path) == read(tmp_path, match=f"*.{suffix}") == EXPECTED
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be decompressed"):
        read(file)
    (tmp_path / "c.csv").write_bytes(content)
    assert read(tmp_path) == EXPECTED


def test_a_compressed_bomb_is_refused(tmp_path):
    (file := tmp_path / "c.gz").write_bytes(gzip.compress(b" " * 2**23))
    with pytest.raises(InputError, match="100 times its packed size"):
        read(file)


@pytest.mark.parametrize(
    ("name", "content", "form"),
    [
        ("c.jsonl.zst", b"\x28\xb5\x2f\xfd\x00\x58", "zstd"),
        ("c.pkl", pickle.dumps(EXPECTED), "pickle"),
        ("c.arrow", b"ARROW1\0\0", "Arrow"),
        ("c.xml", b'<?xml version="1.0"?><image name="a.jpg">A dog</image>', "XML"),
        ("c.yaml", b"a.jpg: A dog runs\nb.jpg: A cat sits", "YAML"),
        ("c.sqlite", b"SQLite format 3\0", "SQLite"),
        ("c.xls", b"\xd0\xcf\x11\xe0\0", "spreadsheet"),
    ],
)
def test_a_form_that_is_not_read_is_named(tmp_path, name, content, form):
    (tmp_path / name).write_bytes(content)
    for source in (tmp_path / name, tmp_path):
        with pytest.raises(InputError, match=f"{re.escape(name)} is [\\w (]*{form}"):
            read(source)


def test_a_word_document_is_not_taken_for_a_folder(tmp_path):
    with zipfile.ZipFile(file := tmp_path / "c.docx", "w") as archive:
        archive.writestr("word/document.xml", "<w:document/>")
    with pytest.raises(InputError, match="word processor"):
        read(file)
