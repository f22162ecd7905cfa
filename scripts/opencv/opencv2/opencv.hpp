// Stands in for the header of all OpenCV modules: FFCV uses only these two.
#include <opencv2/core.hpp>
#include <opencv2/imgproc.hpp>
