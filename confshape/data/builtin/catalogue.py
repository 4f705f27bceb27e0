"""The table of built-in sets: their files, class sizes and frames."""

from dataclasses import replace
from functools import partial

from confshape.data.builtin import readers
from confshape.data.builtin.published import Builtin, Published
from confshape.data.files import File
from confshape.data.images.frame import Frame


def _two_digit_numbers(mnist: Builtin) -> Builtin:
    main, test = (
        Published(part.files, (min(part.counts) // 20,) * 100) for part in (mnist.main, mnist.test) if part
    )
    labels = tuple(f"{number:02}" for number in range(100))
    return Builtin(
        "mnist-100", mnist.credit, Frame(size=40, box=(20, 40)), readers.read_two_digits, main, test, labels
    )


def _mnist_file(stem: str, md5: str) -> File:
    mirrors = (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    )
    return File("mnist", f"{stem}.gz", md5, mirrors, aliases=(stem.replace("-idx", ".idx"),))


def _fashion_file(stem: str, md5: str) -> File:
    mirrors = (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    )
    return replace(_mnist_file(stem, md5), set_name="fashion-mnist", mirrors=mirrors)


def _usps_file(name: str, md5: str, alias: str) -> File:
    mirror = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/"
    return File("usps", name, md5, (mirror,), aliases=(alias,))


_SEMEION_FILE = File(
    "semeion",
    "semeion.data",
    "cb545d371d2ce14ec121470795a77432",
    ("https://archive.ics.uci.edu/ml/machine-learning-databases/semeion/",),
)

_CIFAR_FILE = File(
    "cifar10",
    "cifar-10-binary.tar.gz",
    "c32a1d4ab5d03f1284b67883e8d87530",
    ("https://www.cs.toronto.edu/~kriz/",),
)

_SETS = (
    Builtin(
        name="digits",
        credit="E. Alpaydin and C. Kaynak; the copy that comes with scikit-learn",
        frame=Frame(size=8, box=(8, 5.5), stretched=True),
        read=readers.read_digits,
        main=Published((), (178, 182, 177, 183, 181, 182, 181, 179, 174, 180)),
    ),
    Builtin(
        name="mnist",
        credit="Y. LeCun, C. Cortes and C. Burges, from NIST data",
        frame=Frame(size=28, box=(20, 20), mass_centre=14.5),
        read=readers.read_mnist,
        main=Published(
            (
                _mnist_file("train-images-idx3-ubyte", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
                _mnist_file("train-labels-idx1-ubyte", "d53e105ee54ea40749a09fcbcd1e9432"),
            ),
            (5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949),
        ),
        test=Published(
            (
                _mnist_file("t10k-images-idx3-ubyte", "9fb629c4189551a2d022fa330f9573f3"),
                _mnist_file("t10k-labels-idx1-ubyte", "ec29112dd5afa0611ce80d1b7f02629c"),
            ),
            (980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009),
        ),
    ),
    Builtin(
        name="usps",
        credit="US Postal Service digits, normalised by Y. LeCun and colleagues at AT&T",
        frame=Frame(size=16, box=(16, 16)),
        read=readers.read_usps,
        main=Published(
            (_usps_file("usps.bz2", "ec16c51db3855ca6c91edd34d0e9b197", "zip.train"),),
            (1194, 1005, 731, 658, 652, 556, 664, 645, 542, 644),
        ),
        test=Published(
            (_usps_file("usps.t.bz2", "8ea070ee2aca1ac39742fdd1ef5ed118", "zip.test"),),
            (359, 264, 198, 166, 200, 160, 170, 147, 166, 177),
        ),
    ),
    Builtin(
        name="semeion",
        credit="Semeion Research Center and Tactile Srl",
        frame=Frame(size=16, box=(16, 16), stretched=True),
        read=readers.read_semeion,
        main=Published((_SEMEION_FILE,), (161, 162, 159, 159, 161, 159, 161, 158, 155, 158)),
    ),
    Builtin(
        name="fashion-mnist",
        credit="H. Xiao, K. Rasul and R. Vollgraf, Zalando Research",
        frame=None,
        read=readers.read_mnist,
        main=Published(
            (
                _fashion_file("train-images-idx3-ubyte", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
                _fashion_file("train-labels-idx1-ubyte", "25c81989df183df01b3e8a0aad5dffbe"),
            ),
            (6000,) * 10,
        ),
        test=Published(
            (
                _fashion_file("t10k-images-idx3-ubyte", "bef4ecab320f06d8554ea6380940ec79"),
                _fashion_file("t10k-labels-idx1-ubyte", "bb300cfdad3c16e7a12a480ee83cd310"),
            ),
            (1000,) * 10,
        ),
        labels=(
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
    ),
    Builtin(
        name="cifar10",
        credit="A. Krizhevsky, V. Nair and G. Hinton",
        frame=None,
        read=partial(readers.read_cifar, batches="data_batch"),
        main=Published((_CIFAR_FILE,), (5000,) * 10),
        test=Published((_CIFAR_FILE,), (1000,) * 10, partial(readers.read_cifar, batches="test_batch")),
        labels=("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
        image_shape=(3, 32, 32),
    ),
)

BUILTIN: dict[str, Builtin] = {each.name: each for each in _SETS}
BUILTIN["mnist-100"] = _two_digit_numbers(BUILTIN["mnist"])
