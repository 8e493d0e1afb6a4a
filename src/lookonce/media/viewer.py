"""The window for `--show`. It uses Tk, because OpenCV's headless wheel has no GUI."""

import time

from PIL import Image

from lookonce.errors import UsageError
from lookonce.geometry.affine import resize_image
from lookonce.geometry.arrays import ImageArray

_MAX_SCREEN_FRACTION = 0.85
_POLL_INTERVAL_SECONDS = 0.02
_CLOSE_KEYS = ("q", "Q", "Escape")


class ImageViewer:
    """A window that shows one image at a time. Use it from the main thread.

    Attributes:
        is_open: False once the user has pressed Q, Escape or the close button.

    Raises:
        UsageError: Tk is not installed, or there is no display.
    """

    def __init__(self) -> None:
        try:
            import tkinter
        except ImportError as error:
            raise UsageError("--show needs Tk: `apt install python3-tk`, or `brew install python-tk`.") from error
        try:
            self._root = tkinter.Tk(className="lookonce")
        except tkinter.TclError as error:
            raise UsageError(f"--show cannot open a window here ({error}). Write an image or video with -o.") from error
        self.is_open = True
        self._was_key_pressed = False
        self._tk_image: object = None
        self._root.withdraw()
        self._root.resizable(False, False)
        self._root.protocol("WM_DELETE_WINDOW", lambda: self._handle_key("Escape"))
        self._root.bind("<Key>", lambda event: self._handle_key(event.keysym))
        self._label = tkinter.Label(self._root, borderwidth=0, padx=0, pady=0)
        self._label.pack()

    def show_image(self, image: ImageArray, title: str) -> None:
        """Show a (height, width, 3) uint8 RGB image, scaled down if it does not fit on the screen."""
        from PIL import ImageTk

        height, width = image.shape[:2]
        screen_scale = min(self._root.winfo_screenwidth() / width, self._root.winfo_screenheight() / height)
        scale = _MAX_SCREEN_FRACTION * screen_scale
        if scale < 1:
            image, _ = resize_image(image, max(1, round(width * scale)), max(1, round(height * scale)))
        tk_image = ImageTk.PhotoImage(Image.fromarray(image), master=self._root)
        self._label.configure(image=tk_image)
        if self._tk_image is None:
            self._root.deiconify()
        self._tk_image = tk_image  # Tk does not keep a reference.
        self._root.title(title)
        self._root.update()

    def wait_for_key(self) -> None:
        """Block until the user presses a key or closes the window."""
        self._was_key_pressed = False
        while self.is_open and not self._was_key_pressed:
            self._root.update()
            time.sleep(_POLL_INTERVAL_SECONDS)  # Tk's own main loop would delay Ctrl-C.

    def close(self) -> None:
        self._root.destroy()

    def _handle_key(self, key: str) -> None:
        self._was_key_pressed = True
        if key in _CLOSE_KEYS:
            self.is_open = False
