"The built site in Chromium, served from a subdirectory as GitHub Pages does."

import re
import shutil
import threading
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urldefrag

import pytest
from playwright.sync_api import sync_playwright
from test_project import BIN, checkout, needs_quarto, run_command  # noqa: F401

import rlnb

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")

READ_PAGE = """() => {
    const all = selector => [...document.querySelectorAll(selector)];
    const prose = document.querySelector("main").cloneNode(true);
    prose.querySelectorAll("pre, code, math, script, .cell-output").forEach(node => node.remove());
    return {
        links: all("a[href]").map(link => link.href),
        sidebar: all("#quarto-sidebar a.sidebar-link[href]").map(link => link.href),
        ids: all("[id]").map(node => node.id),
        missing: all("img").filter(image => !image.naturalWidth).map(image => image.src.slice(0, 200)),
        prose: prose.textContent,
        code: all("pre").map(block => block.textContent).join(),
        maths: all("math").length,
        overflow: document.documentElement.scrollWidth - innerWidth,
    };
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def open_browser(base):
    "A page, and a list that collects its errors. It may fetch only from `base`."
    with sync_playwright() as playwright:
        flags = "--disable-gpu", "--disable-quic", "--disable-background-networking"
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        page, errors = browser.new_page(viewport={"width": 1400, "height": 1000}), []
        page.route(re.compile(f"^(?!{re.escape(base)})"), lambda route: route.abort())
        page.on(
            "console", lambda log: log.type == "error" and errors.append(f"{log.location['url']}: {log.text}")
        )
        page.on("pageerror", lambda error: errors.append(f"{page.url}: {error}"))
        yield page, errors


@contextmanager
def serve_directory(directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=directory.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{directory.name}/"
        finally:
            server.shutdown()


def find_faults(name, contents, pages, base, site):
    yield from (f"{name} lacks the image {image}" for image in contents["missing"])
    yield from (
        f"{name} shows {raw}"
        for raw in re.findall(r".{0,20}(?:\$|\\[a-zA-Z(\[]|:::|\]\().{0,20}", contents["prose"])
    )
    if contents["overflow"] > 0:
        yield f"{name} is wider than the window"
    for link in contents["links"]:
        if link.startswith(base.removesuffix(f"{site.name}/")):
            path, anchor = urldefrag(unquote(link.removeprefix(base)))
            path = path or "index.html"
            if (
                path.endswith(".ipynb")
                or not (site / path).is_file()
                or (anchor and anchor not in pages[path]["ids"])
            ):
                yield f"{name} links to {link}"


def check_site(site):
    names, pages = sorted(path.relative_to(site).as_posix() for path in site.rglob("*.html")), {}
    with serve_directory(site) as base, open_browser(base) as (page, errors):
        for name in names:
            page.goto(base + name)
            pages[name] = page.evaluate(READ_PAGE)
        page.goto(base + "reference.html")
        entries = page.evaluate(
            "[...document.querySelectorAll('section.level2')].map(s => [s.id, s.innerText])"
        )
        page.click("#quarto-search button")
        page.locator(".aa-Input").fill("soft_update_target")
        page.locator(".aa-Panel a[href*='off_policy.html']").first.click()
        page.wait_for_url("**/training/off_policy.html*")
        assert "soft_update_target" in page.inner_text("main")

    errors += [
        fault for name, contents in pages.items() for fault in find_faults(name, contents, pages, base, site)
    ]
    assert not errors, "\n".join(errors)
    assert {link.removeprefix(base) or "index.html" for link in pages["index.html"]["sidebar"]} == set(names)
    assert pages["agents/rdpg.html"]["maths"] > 5
    for name in rlnb.__all__:
        entry, value = dict(entries)[name.lower()], getattr(rlnb, name)
        assert all(field.name in entry for field in (fields(value) if is_dataclass(value) else ()))
        if name in rlnb.ALGORITHMS:
            assert f"class {name}(" in pages[value.__module__[5:].replace(".", "/") + ".html"]["code"]
    return names


@needs_quarto
@needs_chromium
@pytest.mark.slow
def test_the_site(checkout):  # noqa: F811
    run_command(BIN / "nbdev-docs", cwd=checkout)
    assert len(check_site(checkout / "_docs")) == len(list((checkout / "nbs").rglob("*.ipynb"))) + 1
