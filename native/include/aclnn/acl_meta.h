/* Stands in for the CANN header of this name, where CANN is not installed. */
#include <opsmith/acl.h>
