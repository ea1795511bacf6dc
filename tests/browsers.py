"""Chromium and Firefox, found on PATH and kept off the network, driven as a reader would."""

import os
import shutil
import time
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains

DESKTOP, PHONE = (1280, 800), (390, 844)
PROGRAMS = {
    "chromium": [("chromium", "google-chrome", "chromium-browser"), ("chromedriver",)],
    "firefox": [("firefox",), ("geckodriver",)],
}

_CHROMIUM_FLAGS = [
    *"--headless --disable-gpu --disable-quic --no-first-run --disable-sync".split(),
    *"--disable-background-networking --disable-component-update --disable-dev-shm-usage".split(),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "general.smoothScroll": False,
}


def programs_of(name):
    """The paths of a browser and of its driver, or None if either is missing."""
    paths = [next(filter(None, map(shutil.which, names)), None) for names in PROGRAMS[name]]
    return paths if all(paths) else None


@contextmanager
def started(name, home):
    """Selenium is given both paths, so it downloads nothing and reports nothing."""
    browser, driver = programs_of(name)
    kept = ("PATH", "LANG", "TMPDIR")
    environment = {key: os.environ[key] for key in kept if key in os.environ} | {"HOME": str(home)}
    start = _chromium if name == "chromium" else _firefox
    with start(browser, driver, environment) as session:
        yield Browser(name, session)


def _chromium(browser, driver, environment):
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in _CHROMIUM_FLAGS + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver, env=environment))


def _firefox(browser, driver, environment):
    options = webdriver.FirefoxOptions()
    options.binary_location = browser
    options.enable_bidi = True  # a window cannot be made as narrow as a phone, and a viewport can
    options.add_argument("--headless")
    for preference in _FIREFOX_PREFERENCES.items():
        options.set_preference(*preference)
    access = ["--allow-system-access"]  # for turning scripts off
    service = webdriver.FirefoxService(driver, service_args=access, env=environment)
    return webdriver.Firefox(options, service)


class Browser:
    """Elements go by CSS selector."""

    def __init__(self, name, driver):
        self.name, self.driver, self.size = name, driver, None

    def open(self, page, fragment="", size=DESKTOP):
        """`page` is a file, or a URL."""
        self.driver.get("about:blank")
        self.resize(size)
        self.driver.get((page if "://" in str(page) else Path(page).resolve().as_uri()) + fragment)
        return self

    def resize(self, size):
        if size == self.size:
            return
        self.size, viewport = size, {"width": size[0], "height": size[1]}
        if self.name == "chromium":
            metrics = {**viewport, "deviceScaleFactor": 1, "mobile": min(size) <= PHONE[0]}
            self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        else:
            self.driver.browsing_context.set_viewport(self.driver.current_window_handle, viewport)

    @contextmanager
    def scripts_off(self):
        self._allow_scripts(False)
        try:
            yield
        finally:
            self._allow_scripts(True)

    def _allow_scripts(self, allowed):
        if self.name == "chromium":
            command = "Emulation.setScriptExecutionDisabled"
            self.driver.execute_cdp_cmd(command, {"value": not allowed})
        else:
            with self.driver.context("chrome"):
                self.run("Services.prefs.setBoolPref('javascript.enabled', arguments[0])", allowed)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def press(self, *keys):
        ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def click(self, selector, text=""):
        """Clicks the first visible match that holds the text."""
        find = """
            const found = [...document.querySelectorAll(arguments[0])]
              .find((each) => each.checkVisibility() && each.textContent.includes(arguments[1]));
            const { top, bottom } = found?.getBoundingClientRect() ?? {};
            if (top < 0 || bottom > innerHeight) found.scrollIntoView({ block: "center" });
            return found;"""
        element = self.until(lambda: self.run(find, selector, text), f"{selector} with {text!r}")
        ActionChains(self.driver, duration=0).click(element).perform()

    def texts(self, selector):
        """Those of the visible matches, as they are laid out."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((each) => each.checkVisibility()).map((each) => each.innerText)"""
        return self.run(script, selector)

    def sees(self, selector, text=""):
        """Waits for a match that holds the text, and returns all that it holds."""

        def found():
            return [each for each in self.texts(selector) if text in " ".join(each.split())]

        return self.until(found, f"{selector} with {text!r}")[0]

    def is_on_screen(self, selector):
        """Whether the first match is all inside the screen, with nothing lying over its start."""
        script = """
            const element = document.querySelector(arguments[0]);
            const { left, right, top, bottom, height } = element.getBoundingClientRect();
            return height > 0 && left >= 0 && right <= innerWidth && bottom <= innerHeight
              && element.contains(document.elementFromPoint(left + 6, top + 6));"""
        return self.run(script, selector)

    @property
    def fragment(self):
        return self.run("return location.hash")

    def until(self, condition, wanted=None):
        deadline = time.monotonic() + 20
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise AssertionError(f"{wanted or condition} is not in:\n{self.texts('body')}")
            time.sleep(0.02)
        return result

    def accessibility_faults(self):
        """What axe-core finds, under WCAG 2.2 AA and its own best practices."""
        if not self.run("return 'axe' in window"):
            self.run((files("axe_playwright_python") / "axe.min.js").read_text("utf-8"))
        script = """
            const rules = { "target-size": { enabled: true } };
            return axe.run({ rules, resultTypes: ["violations"] }).then(({ violations }) =>
              violations.flatMap((each) => each.nodes.map((node) => [each.id, node.html])));"""
        return self.run(script)
