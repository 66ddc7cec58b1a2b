import subprocess

from baton.config.settings import Settings
from baton.stack.private import make_data_folder


def test_git_overlooks_a_data_folder_unless_it_was_the_users_own(tmp_path):
    def git(*words):
        return subprocess.check_output(["git", "-C", tmp_path, *words], text=True)

    git("init", "--quiet")
    (tmp_path / "mine").mkdir()
    for name in ("mine", ".baton"):
        make_data_folder(Settings(data_dir=tmp_path / name))
        (tmp_path / name / "file").touch()
    assert git("ls-files", "--others", "--exclude-standard").split() == ["mine/file"]
