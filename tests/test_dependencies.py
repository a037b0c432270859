"""Whatever the package imports from others, pyproject.toml declares."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
IMPORT = re.compile(
    r"^ *from (\w+)[\w.]* import |^ *import (\w+)[\w.]*(?: as \w+)?(?: +#.*)?$"
    r'|import_module\("(\w+)',
    re.MULTILINE,
)
PACKAGES = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "google": "protobuf",
    "yaml": "pyyaml",
}
# These run in an environment that isn't Knapper's, or use what the user's own model needs.
OF_OTHERS = {"rknn", "tensorflow", "keras", "tf_keras", "h5py"}


def test_every_third_party_import_is_declared():
    project = (ROOT / "pyproject.toml").read_text()
    for_users = project[project.index("\ndependencies = [") : project.index("\nall = [")]
    declared = set(re.findall(r'"([\w.-]+)[><=!~]', for_users))
    sources = (path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    imported = {"".join(groups) for source in sources for groups in IMPORT.findall(source)}
    foreign = imported - sys.stdlib_module_names - OF_OTHERS - {"knapper"}
    assert {"numpy", "pydantic", "ai_edge_litert"} <= foreign
    assert {PACKAGES.get(name, name.replace("_", "-")) for name in foreign} <= declared
