"""What a user does on the workbench's page."""

HOSTILE = "</script><img src=x onerror=alert(1)>=1+1"


class Driver:
    def __init__(self, page, server):
        self.page, self.server = page, server
        page.goto(server.address)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, name):
        return self.page.locator(f"[name={name}]")

    def sees(self, text, place="main"):
        self.page.locator(place).get_by_text(text).first.wait_for()

    def tab(self, name):
        self.page.get_by_role("tab", name=name, exact=True).click()

    def unfold(self, title):
        self.page.locator("summary", has_text=title).click()

    def open(self, build, tab="overview"):
        self.page.evaluate("address => location.hash = address", f"{build['id']}/{tab}")
        self.page.get_by_role("heading", name=f"#{build['id']} ").wait_for()

    def upload(self, picker, *files):
        """Returns when the upload has ended."""
        with self.page.expect_response(_ends_an_upload):
            self.field(picker).set_input_files(files)
        self.page.locator(".sending").wait_for(state="detached")

    def drop(self, picker, *paths):
        """As from a file manager, which alone can drop a folder."""
        box = self.page.locator(f".drop[data-key={picker}]").bounding_box()
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        place = {"x": box["x"] + box["width"] - 10, "y": box["y"] + 10, "data": data}
        session = self.page.context.new_cdp_session(self.page)
        with self.page.expect_response(_ends_an_upload):
            for step in ("dragEnter", "dragOver", "drop"):
                session.send("Input.dispatchDragEvent", place | {"type": step})
        self.page.locator(".sending").wait_for(state="detached")

    def chosen(self, picker):
        return self.field(f"{picker}-chosen").locator("option:checked").inner_text()

    def verdict(self):
        """Once the check has answered."""
        self.page.locator(".outcome :is(.input, .error)").first.wait_for()
        return self.page.inner_text(".outcome")

    def finished(self):
        """The record of the build that the page has just started."""
        self.page.locator(".build :is([role=tablist], .error)").first.wait_for()
        return self.server.listed("builds")[0]

    def download(self, link, folder):
        with self.page.expect_download() as started:
            link.click()
        started.value.save_as(path := folder / started.value.suggested_filename)
        return path

    def make(self, suffix, folder):
        card = self.page.locator(f".offer[data-key={suffix}]")
        card.locator(".heading button").click()
        return self.download(card.get_by_role("link").first, folder)


def _ends_an_upload(response):
    return response.request.method == "POST" and "/api/batches/" in response.url
