"""Debian's Chromium, without a window. It can reach nothing but 127.0.0.1."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.wait import WebDriverWait

_ARGUMENTS = (
    "--headless=new",
    "--no-sandbox",  # it has none for root
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Browser(webdriver.Chrome):
    def log_in(self, url: str, login: str, password: str) -> None:
        self.get(url)
        self.type("login", login)
        self.type("password", password)
        self.press("Log in")

    def type(self, field: str, text: str) -> None:
        self.find_element(By.NAME, field).send_keys(text)

    def press(self, text: str) -> None:
        """The first button or link with this text. Returns when the next page is there."""
        page = self._page()
        self.find_element(By.XPATH, f'(//button | //a)[normalize-space() = "{text}"]').click()
        WebDriverWait(self, 60, 0.05, [WebDriverException]).until(
            lambda _: self._page() != page and self.execute_script("return document.readyState") == "complete"
        )

    def text(self) -> str:
        return self.find_element(By.TAG_NAME, "main").text

    def _page(self) -> WebElement:
        return self.find_element(By.TAG_NAME, "html")


@contextmanager
def chromium() -> Iterator[Browser]:
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program, "install chromium"
    assert driver, "install chromium-driver"  # or Selenium would download one
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for argument in _ARGUMENTS:
        options.add_argument(argument)
    with Browser(options=options, service=webdriver.ChromeService(driver)) as browser:
        yield browser
