"""What a user does to a page with the clipboard or a finger."""

from playwright.sync_api import expect


def copied(page, part):
    """What one click on the first Copy button in this part puts on the clipboard."""
    (button := part.get_by_role("button").first).click()
    expect(button).to_have_text("Copied")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    return page.evaluate("navigator.clipboard.readText()")


def swipe_up(page, part):
    """How far the page scrolls when a finger is put on the middle of this part and moved up."""
    part.evaluate("part => part.scrollIntoView({block: 'center'})")
    box, before = part.bounding_box(), page.evaluate("scrollY")
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] * 0.7
    send = page.context.new_cdp_session(page).send
    send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": x, "y": y}]})
    for moved in range(15, 151, 15):
        send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [{"x": x, "y": y - moved}]})
    send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.evaluate("scrollY") - before
