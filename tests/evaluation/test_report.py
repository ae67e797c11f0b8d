from tests.rigs.mail import message, stream, write_folder


def test_no_subject_can_steer_a_terminal_or_reverse_the_page(command, tmp_path):
    mail = stream(90)
    spam = [raw for label, raw in mail if label]
    misfiled = spam[0].replace(b"Subject:", "Subject: marker \x1b[2J \u202egpj.exe".encode())
    write_folder(tmp_path / "spam", spam)
    write_folder(tmp_path / "ham", [*(raw for label, raw in mail if not label), misfiled, message()])
    command("evaluate", "--spam", "spam", "--ham", "ham", "--report", "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "marker" in page
    assert not {"\x1b", "\u202e"} & set(page)
