"""`make screenshots`: the images in the README and the manual, from a simulated fleet."""

import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from tests.live.browser import chromium, serving, tab, visit
from tests.support import Site

# Name: the page, the colour scheme and the height.
SHOTS = {
    "overview": ("", "light", 1060),
    "drains": ("drains", "light", 1040),
    "hosts": ("hosts?view=map", "dark", 900),
}


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        site = Site(Path(scratch))
        site.run("demo").check_returncode()
        with serving(site.folder) as url, chromium() as browser:
            for name, (path, scheme, height) in SHOTS.items():
                with tab(browser, 1280, height, color_scheme=scheme) as page:
                    visit(page, f"{url}/{path}")
                    image = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
                image.quantize(256, Image.Quantize.FASTOCTREE).save(folder / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
